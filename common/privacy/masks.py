"""Pairwise masks, after Bonawitz et al. (2017) but with no recovery from a dropout.

Each two sites agree on a stream of random bytes, which one adds and the other subtracts.
"""

import hashlib
import hmac
import threading
import time
from collections.abc import Sequence

import numpy as np
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext
from cryptography.hazmat.primitives.ciphers.algorithms import ChaCha20
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from dkde.common.errors import OptionError, RefusedError
from dkde.common.privacy.mask_protocol import Offer, Offers, Run
from dkde.common.privacy.roster import Roster
from dkde.common.privacy.shared_noise import DrawRun
from dkde.common.privacy.shares import WORD_BYTES, Share, add_wide
from dkde.common.protocol import wire
from dkde.common.threads import slices

# Keys kept for runs whose second exchange has not come. Past this, the oldest is forgotten.
_OPEN_RUNS = 64
# A key lasts so long, so that the sites read their rows for one total at about the same time.
KEY_SECONDS = 600.0
# Words that stay in the cache while every stream is added to them.
_BLOCK = 2**14


class Masks:
    """One site's streams for one run, each with its sign."""

    def __init__(self, streams: Sequence[tuple[int, CipherContext]]) -> None:
        self._streams = streams

    def hide(self, share: Share) -> Share:
        """Mask a share, whose words are overwritten."""
        wide, mask = share.wide, np.empty(_BLOCK, "<u8")
        for sign, stream in self._streams:
            wide = add_wide(wide, stream.update(bytes(len(wide))), sign)
        zeros, target = memoryview(bytes(mask.nbytes)), mask.view(np.uint8).data
        for part in slices(len(share.words), _BLOCK):
            words = share.words[part]
            for sign, stream in self._streams:
                stream.update_into(zeros[: WORD_BYTES * len(words)], target)
                combine = np.add if sign > 0 else np.subtract
                combine(words, mask[: len(words)], out=words)
        return Share(share.words, wide)


class Member:
    """A site's part in the agreement of masks."""

    def __init__(self, name: str, key: Ed25519PrivateKey, roster: Roster) -> None:
        if name not in roster.keys:
            raise OptionError(f"the roster lists {', '.join(roster.names)}, but not {name}")
        if roster.keys[name] != key.public_key():
            raise OptionError(f"the roster has another key for {name} than `dkde site key` prints")
        self.name, self.roster, self._key = name, roster, key
        self._open: dict[Offer, tuple[X25519PrivateKey, float]] = {}  # with when each expires
        self._lock = threading.Lock()

    def offer(self, run: Run | DrawRun, analyst: str) -> Offer:
        """Make a key pair for this run, keep the secret half, and sign the public half."""
        secret = X25519PrivateKey.generate()
        public = secret.public_key().public_bytes_raw()
        statement = _statement(self._context(run, analyst), self.name, public)
        offer = Offer(self.name, public, self._key.sign(statement))
        with self._lock:
            self._open[offer] = secret, time.monotonic() + KEY_SECONDS
            if len(self._open) > _OPEN_RUNS:
                del self._open[next(iter(self._open))]
        return offer

    def masks(self, run: Run | DrawRun, analyst: str, offers: Sequence[Offer]) -> Masks:
        """Agree on masks with the whole roster. This uses up the site's own offer."""
        offers = sorted(offers, key=lambda offer: offer.name)
        context = self._context(run, analyst)
        self._verify(context, offers)
        with self._lock:
            secret, expiry = self._open.pop(offers[self.roster.names.index(self.name)], (None, 0))
        if secret is None or time.monotonic() > expiry:
            raise RefusedError(
                "its key for this run has been used, is too old, or was lost in a restart; "
                "fit again"
            )
        # Masks then cancel only among sites that were all shown the same keys.
        transcript = hashlib.sha256(context + wire.encode(Offers(tuple(offers)))).digest()
        streams = []
        for offer in offers:
            if offer.name != self.name:
                sign = 1 if self.name < offer.name else -1
                streams.append((sign, _stream(secret, offer, transcript)))
        return Masks(streams)

    def stamp(self, content: bytes) -> int:
        """A keyed hash of `content`, one word long, that only this site can compute."""
        key = _derive(self._key.private_bytes_raw(), b"dkde stamp 1")
        return int.from_bytes(hmac.digest(key, content, "sha256")[:WORD_BYTES], "little")

    def _context(self, run: Run | DrawRun, analyst: str) -> bytes:
        parts = self.roster.digest, wire.encode(run), analyst.encode()
        return b"dkde run 1" + b"".join(hashlib.sha256(part).digest() for part in parts)

    def _verify(self, context: bytes, offers: Sequence[Offer]) -> None:
        names = tuple(offer.name for offer in offers)
        if names != self.roster.names:
            raise RefusedError(
                f"it sums only over its whole roster ({', '.join(self.roster.names)}), "
                f"not over {', '.join(names) or 'no site'}"
            )
        for offer in offers:
            statement = _statement(context, offer.name, offer.key)
            try:
                self.roster.keys[offer.name].verify(offer.signature, statement)
            except InvalidSignature:
                raise RefusedError(
                    f"the key of site {offer.name} is not signed for this request and roster; "
                    "compare the rosters with `dkde status`"
                ) from None


def _statement(context: bytes, name: str, key: bytes) -> bytes:
    return context + wire.encode(Offer(name, key, b""))


def _stream(secret: X25519PrivateKey, other: Offer, transcript: bytes) -> CipherContext:
    try:
        shared = secret.exchange(X25519PublicKey.from_public_bytes(other.key))
    except ValueError:
        raise RefusedError(f"the key of site {other.name} is not valid") from None
    # The key serves this one stream, so the nonce can be zero.
    key = _derive(shared, b"dkde mask 1" + transcript)
    return Cipher(ChaCha20(key, bytes(16)), None).encryptor()


def _derive(secret: bytes, purpose: bytes) -> bytes:
    return HKDF(SHA256(), 32, None, purpose).derive(secret)
