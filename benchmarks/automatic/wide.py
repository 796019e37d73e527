"""`python -m benchmarks.automatic.wide`: the default against peers, on tables of many columns."""

import numpy as np
from scipy.stats import multivariate_normal
from sklearn.covariance import LedoitWolf
from sklearn.datasets import load_digits, load_sample_image
from sklearn.feature_extraction.image import extract_patches_2d

import dkde
from dkde.common.arrays import Floats
from tests.support.data import mixture

HELD_OUT = 500


def tables() -> dict[str, Floats]:
    """Pixels are spread over their steps, so that no estimate gains by a spike."""
    generator = np.random.default_rng(1)
    flower = load_sample_image("flower.jpg")[:, :, 0]
    images = {"Handwritten digits": generator.permutation(load_digits().data)}
    for side in (12, 32):
        patches = extract_patches_2d(flower, (side, side), max_patches=6000, random_state=0)
        images[f"Patches of a photograph, {side} by {side}"] = patches.reshape(len(patches), -1)
    sheet = np.tanh(generator.normal(size=(6000, 4)) @ generator.normal(size=(4, 200)))
    return {
        **{name: x + generator.uniform(-0.5, 0.5, x.shape) for name, x in images.items()},
        "Five clusters": mixture(6000, 96, seed=1),
        "A curved sheet, with noise": sheet + 0.1 * generator.normal(size=sheet.shape),
    }


def main() -> None:
    """Print the mean log density of held-out rows, in nats a column above each peer's."""
    print("| Table | Columns | Above `normal` | Above the best round kernel | Above a normal |")
    for name, table in tables().items():
        new, rows = np.split(table, [HELD_OUT])
        widths = np.sqrt(rows.var(axis=0).mean()) * np.geomspace(0.05, 1, 12)
        normal = multivariate_normal(rows.mean(axis=0), LedoitWolf().fit(rows).covariance_)
        peers = [
            dkde.fit(rows, bandwidth="normal").logpdf(new).mean(),
            max(dkde.fit(rows, bandwidth=h, method="exact").logpdf(new).mean() for h in widths),
            normal.logpdf(new).mean(),
        ]
        gains = (dkde.fit(rows).logpdf(new).mean() - np.array(peers)) / rows.shape[1]
        print(f"| {name} | {rows.shape[1]:,} | {' | '.join(f'{gain:+.2f}' for gain in gains)} |")


if __name__ == "__main__":
    main()
