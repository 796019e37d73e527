"""Private sites with a roster. Each bound on the noise fails by chance under 1 in 10⁸."""

import math
from dataclasses import replace

import numpy as np
import pytest

from dkde.common import errors
from dkde.common.privacy.counts import CountNoisily, NoisyCounts
from dkde.common.privacy.noise import rho_for, share_of_variance
from dkde.common.privacy.shared_noise import Draw, DrawRun, OfferDrawKey, SendDrawShare, total_sums
from dkde.common.privacy.shares import Share
from dkde.common.protocol import wire
from dkde.common.protocol.group import Group
from dkde.common.protocol.messages import ALL, Request
from dkde.common.protocol.node import Cancellation
from dkde.site_node.private import ReleasePrivate
from support.privacy import ask, fit, options, pooled, private_sites, table, tables
from support.reference import reference_pdf

TABLES = tables()
QUESTION = CountNoisily(options().selection, 256, 1.0)
# Of the noise at a site without a roster, for ε = 1 and δ = 10⁻⁶.
ALONE = 4.531
POINTS = np.linspace(-3, 5, 50)


@pytest.fixture
def sites(tmp_path):
    return private_sites(TABLES, tmp_path, epsilon_total=4, shared=True)


def left(sites):
    return [site.node.ledger.epsilon_left() for site in sites]


def shares(sites, draw, **flags):
    """What a coordinator of its own mind gets for a draw."""
    run = DrawRun(draw, b"nonce")
    offers = tuple(ask(site, OfferDrawKey(run)).summaries[ALL].offers[0] for site in sites)
    request = Request(SendDrawShare(run, offers), **flags)
    return [site.ask(request, Cancellation()).summaries[ALL] for site in sites]


def total(each, question=QUESTION):
    return total_sums(Share(sum(share.words for share in each), b""), question)


def drop_share(request, answer):
    if isinstance(request.question, SendDrawShare):
        raise errors.UnreachableError("it is down")
    return answer(request)


def test_the_fit_has_the_noise_of_the_dry_run_and_works_in_a_tree(sites):
    east, north, west = sites
    tree = [east, Group("north", [west], north)]
    predicted = fit(tree, epsilon=4, dry_run=True).report.noise
    assert left(sites) == [4, 4, 4]
    model = fit(tree, epsilon=4, bandwidth=0.4)
    assert model.report.noise == predicted
    assert predicted**2 == pytest.approx(3 / 2 / (2 * rho_for(4, 1e-6)))
    expected = reference_pdf(pooled(TABLES, "x"), POINTS[:, None], [0.4])
    np.testing.assert_allclose(model.pdf(POINTS), expected, atol=0.06 * expected.max())
    assert left(sites) == [0, 0, 0]


def test_all_sites_but_one_add_the_noise_that_is_paid_for(tmp_path):
    sites = private_sites(dict.fromkeys("abcd", table(0, 0)), tmp_path, shared=True)
    many = replace(QUESTION, selection=options(label="group", classes=range(20)).selection)
    (terms,) = ask(sites[0], replace(many, dry_run=True)).summaries[ALL].sharing
    sums = total(shares(sites, Draw(many, 0, terms.variance)), many)
    ledger = sites[0].node.ledger
    own = ledger.look_up(*ledger.questions(b""), 1, "ada", reuse=True).content
    others = (sums - wire.decode(NoisyCounts, own).nodes) / many.bumps.norm
    assert others.var() == pytest.approx(ALONE**2, rel=6.5 * math.sqrt(2 / others.size))


@pytest.mark.parametrize(("members", "unit"), [(3, 2**24), (1000, 2**20), (3, 1)])
@pytest.mark.parametrize("epsilon", [0.001, 1, 50])
def test_the_published_bound_is_within_the_debit(tmp_path, members, unit, epsilon):
    """Kairouz, Liu and Steinke (2021), proposition 14, for the largest answer."""
    (site,) = private_sites({"site": table(0, 0)}, tmp_path)
    alone = ask(site, replace(QUESTION, epsilon=epsilon, dry_run=True)).summaries[ALL]
    scale = unit * math.sqrt(share_of_variance(alone.node_variance, members, unit))
    honest = members - 1
    tau = 10 * sum(math.exp(-2 * (math.pi * scale) ** 2 * k / (k + 1)) for k in range(1, honest))
    rho = (unit / (scale * math.sqrt(honest)) + tau * math.sqrt(10**6)) ** 2 / 2
    assert scale >= 0.5
    assert rho <= rho_for(epsilon, 1e-6)


def test_the_strictest_site_sets_the_noise(sites):
    strict = sites[0].node = replace(
        sites[0].node, ledger=replace(sites[0].node.ledger, delta=1e-9)
    )
    with pytest.raises(errors.RefusedError, match="less noise than"):
        ask(strict, OfferDrawKey(DrawRun(Draw(QUESTION, 0, 1.001 * ALONE**2 / 2), b"")))
    noise = fit(sites, epsilon=1).report.noise
    assert noise**2 == pytest.approx(3 / 2 / (2 * rho_for(1, 1e-9)))


def test_a_share_never_leaves_without_masks(sites):
    fit(sites, epsilon=1)
    sent = [reply.summaries.get(ALL) for _, reply in sites[0].exchanges]
    assert not any(each.nodes.size for each in sent if isinstance(each, NoisyCounts))
    (share,) = (each for each in sent if isinstance(each, Share))
    assert np.median(np.abs(share.words.view(np.int64) / 2**63)) > 0.25
    with pytest.raises(errors.RefusedError, match="only under masks"):
        ask(sites[0], QUESTION)
    node = sites[0].node
    with pytest.raises(errors.RefusedError, match="no stored answer"):
        fit([ReleasePrivate(node.name, node.shard, node.ledger)], epsilon=1, reuse=True)


def test_only_the_whole_roster_is_answered(sites, tmp_path):
    with pytest.raises(errors.RefusedError, match="whole roster"):
        shares(sites[:2], Draw(QUESTION, 0, 11.0))
    for others in (sites[:2], sites + private_sites({"south": table(3)}, tmp_path)):
        with pytest.raises(errors.RefusedError, match="needs that whole roster"):
            fit(others, epsilon=1)
    strangers = private_sites(TABLES, tmp_path / "other", shared=True)
    with pytest.raises(errors.RefusedError, match="same roster"):
        fit([*sites[:2], strangers[2]], epsilon=1)
    assert left(sites) == [4, 4, 4]


def test_a_draw_has_one_total_whatever_is_asked(sites):
    first = shares(sites, Draw(QUESTION, 0, 11.0))
    fit(sites, epsilon=1, fresh=True)
    again = shares(sites, Draw(QUESTION, 0, 11.0), fresh=True)
    np.testing.assert_array_equal(total(first), total(again))
    assert not np.array_equal(first[0].words, again[0].words)
    assert left(sites) == [2, 2, 2]


@pytest.mark.parametrize("other", [Draw(QUESTION, 1, 11.0), Draw(QUESTION, 0, 12.0)])
def test_shares_of_two_draws_cannot_be_summed(sites, other):
    runs = [DrawRun(draw, b"") for draw in (Draw(QUESTION, 0, 11.0), other, other)]
    replies = [ask(site, OfferDrawKey(run)) for site, run in zip(sites, runs, strict=True)]
    offers = tuple(reply.summaries[ALL].offers[0] for reply in replies)
    for site, run in zip(sites, runs, strict=True):
        with pytest.raises(errors.RefusedError, match="not signed for this request"):
            ask(site, SendDrawShare(run, offers))
    assert left(sites) == [4, 4, 4]


def test_a_retry_pays_once_and_a_refit_must_choose(sites):
    def failing(**keywords):
        sites[2].meddle = drop_share
        with pytest.raises(errors.UnreachableError, match="whole roster"):
            fit(sites, epsilon=1, min_sites=2, **keywords)
        sites[2].meddle = None

    failing()
    assert left(sites) == [3, 3, 4]
    first = fit(sites, epsilon=1).pdf(POINTS)
    with pytest.raises(errors.RefusedError, match="--reuse"):
        fit(sites, epsilon=1)
    np.testing.assert_array_equal(fit(sites, epsilon=1, reuse=True).pdf(POINTS), first)
    assert left(sites) == [3, 3, 3]

    failing(fresh=True)
    np.testing.assert_array_equal(fit(sites, epsilon=1, reuse=True).pdf(POINTS), first)
    assert not np.array_equal(fit(sites, epsilon=1, fresh=True).pdf(POINTS), first)
    assert left(sites) == [2, 2, 2]


def test_a_damaged_share_is_noticed(sites):
    def damage(request, answer):
        reply = answer(request)
        if isinstance(share := reply.summaries.get(ALL), Share):
            share.words[3] ^= np.uint64(1)
        return reply

    sites[0].meddle = damage
    with pytest.raises(errors.FormatError, match="masks do not cancel"):
        fit(sites, epsilon=1)
