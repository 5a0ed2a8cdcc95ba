"""A learner box whose method can also be the member of an ensemble."""

from typing import Annotated, Any, Protocol, TypeVar

from workbench.core.base.state import UNSAVED
from workbench.core.box.box import Catalog, Ending
from workbench.core.box.params import describe
from workbench.core.box.roles import Interruptible
from workbench.models.classify.examples import Encoder
from workbench.models.classify.learner import Learner
from workbench.models.classify.params import PredictorParams
from workbench.models.classify.predictor import Predictor

P = TypeVar("P", bound=PredictorParams)


class MethodHost(Protocol):
    """Where a method runs, if that is outside the box, as a plug-in's process is."""

    def kill(self) -> None:
        """Any thread may call this."""

    def close(self) -> None: ...


class ClassifierBox(Interruptible, Predictor[P]):
    """An ensemble makes its members through these class methods, and never makes the box itself."""

    host: Annotated[MethodHost | None, UNSAVED] = None

    def interrupt(self) -> None:
        if self.host:
            self.host.kill()

    def close(self, ending: Ending) -> None:
        if self.host:
            self.host.close()
        super().close(ending)

    @classmethod
    def own_parameters(cls) -> list[str]:
        shared = describe(Predictor.params_model)
        return [name for name in describe(cls.params_model) if name not in shared]

    @classmethod
    def member_choices(cls) -> dict[str, list[str]]:
        """The values that a form may offer for its own parameters."""
        return {}

    @classmethod
    def recipe(cls, params: Any, catalog: Catalog) -> Any:
        """What `new_member` needs. Raises BoxError."""
        return params

    @classmethod
    def host_of(cls, recipe: Any) -> MethodHost | None:
        """The box that has the recipe must close it."""
        return None

    @classmethod
    def new_member(cls, encoder: Encoder, recipe: Any, seed: int, /, *, is_for_block: bool) -> Learner:
        """A member that `is_for_block` has no window."""
        raise NotImplementedError

    @classmethod
    def member_cost(cls, params: Any, block: int | None) -> int:
        """As `passes_per_row`."""
        return 1
