"""The rules for the boxes that generate and reshape rows."""

from workbench.core.checkpoints.format1.reading import Old
from workbench.core.checkpoints.format1.rules import BOXES, CLASSES, Sections, copied, rule, section

copied(BOXES, "baskets", "baskets", "_maker _made _taken")
copied(BOXES, "filter", "filter", "_taken _kept")
copied(BOXES, "split", "split", "_records _chosen _others")
copied(BOXES, "union", "union", "_rows")
copied(CLASSES, "streams.reshape.keyed_baskets:KeyedBaskets", "keyed baskets", "_held _seen")
copied(CLASSES, "streams.reshape.prefix:Prefix", "prefix", "is_over held")
copied(CLASSES, "streams.reshape.sample:_Records", "record draws", "seen")


@rule(BOXES, "generate_agrawal", "generate_baskets", "generate_blobs", "generate_classes", "generate_sea")
def _generator(old: Old) -> Sections:
    return section("generator", old, "_made")


@rule(BOXES, "generate_hyperplane")
def _hyperplane(old: Old) -> Sections:
    return _generator(old) + section("hyperplane generator", old, "_moved _steps")


@rule(BOXES, "discretize")
def _discretize(old: Old) -> Sections:
    return section("scaler", old, "prefix") + section("discretize", old, "_edges _counts")


@rule(BOXES, "standardize")
def _standardize(old: Old) -> Sections:
    return section("scaler", old, "prefix") + section("standardize", old, "_moments")


@rule(BOXES, "sample")
def _sample(old: Old) -> Sections:
    return section("sample", old, "_records _kept _held _highest_lot", lots=old._lots if old._held else [])


@rule(CLASSES, "streams.reshape.wide_baskets:WideBaskets")
def _wide_baskets(old: Old) -> Sections:
    return section("wide baskets", old, "_prefix", flags=sorted(old._flags, key=repr))
