"""Any recipe, applied in the coordinates of a full bandwidth matrix."""

from dataclasses import dataclass, replace

from dkde.common.density.shear import Shear
from dkde.common.summaries.summary import Recipe, Rows, Summary


@dataclass(frozen=True)
class Sheared(Recipe):
    recipe: Recipe
    shear: Shear

    def summarise(self, rows: Rows) -> Summary:
        rows.expect_dimensions(len(self.shear.centre))
        return self.recipe.summarise(replace(rows, values=self.shear.apply(rows.values)))

    @property
    def bytes_for_one_row(self) -> int:
        return self.recipe.bytes_for_one_row

    def finish(self, summary: Summary) -> Summary:
        return self.recipe.finish(summary)

    def check(self, summary: Summary, dimensions: int) -> None:
        self.recipe.check(summary, dimensions)


def sheared(recipe: Recipe, shear: Shear | None) -> Recipe:
    return recipe if shear is None else Sheared(recipe, shear)
