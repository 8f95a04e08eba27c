"""What an architecture says about a model, and holding a checkpoint's tensors against it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from surefoot.convert.formats import WEIGHT_FORMATS
from surefoot.convert.tensors import ALL_COLUMNS, Floats, Shape, Tensor, from_vector, stacked
from surefoot.errors import ModelFileError, UnsupportedModelError

_Array = bytes | list[bool] | list[int] | list[float] | list[str]
Metadata = dict[str, bool | int | float | str | _Array]
View = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class TensorRule:
    """How one GGUF tensor is made from the checkpoint's. `{}` in a name is the block's index."""

    target: str
    source: str
    shape: Shape  # Of the source.
    optional: bool = False
    parts: Sequence[object] = ()  # Sources to stack: each of these stands in turn for `{part}`.
    views: tuple[View, ...] = ()
    fallback: "TensorRule | None" = None  # For checkpoints that store the tensor another way.
    substitutes: Mapping[str, str] = field(default_factory=dict)  # For weight formats unfit for it.

    def viewed(self, view: View) -> "TensorRule":
        return replace(self, views=(*self.views, view))

    def in_f32(self) -> "TensorRule":
        return replace(self, substitutes=dict.fromkeys(WEIGHT_FORMATS, "f32"))

    def bias(self) -> "TensorRule":
        """The rule for this weight's bias."""
        target, source = (n.removesuffix("weight") + "bias" for n in (self.target, self.source))
        return TensorRule(target, source, self.shape[:1], views=self.views)


@dataclass(frozen=True)
class ModelLayout:
    architecture: str
    vocab_size: int
    metadata: Metadata  # Keys lack the architecture's prefix.
    model_rules: list[TensorRule]
    block_count: int
    block_rules: Callable[[int], Iterable[TensorRule]]
    computed: Mapping[str, Floats] = field(default_factory=dict)
    # The name that the rules know a stored tensor by. None leaves it out on purpose.
    usual_name: Callable[[str], str | None] = str
    tokenizer_metadata: Metadata = field(default_factory=dict)  # Keys lack `tokenizer.ggml.`.
    # Whether the vector of that name goes into the metadata, where other readers pass it over.
    is_setting: Callable[[str], bool] = lambda _: False
    # The same with layers for multi-token prediction, which many checkpoints leave out.
    with_predictor: "ModelLayout | None" = None


@dataclass(frozen=True)
class OutputTensor:
    name: str
    values: Tensor
    substitutes: Mapping[str, str] = field(default_factory=dict)


def weight(target: str, source: str, *shape: int) -> TensorRule:
    return TensorRule(f"{target}.weight", f"{source}.weight", shape)


def with_biases(*weights: TensorRule) -> list[TensorRule]:
    return [rule for one in weights for rule in (one, one.bias())]


def tied_sources(layout: ModelLayout) -> tuple[str, ...]:
    """The embedding's and the output's, if one matrix may serve as both."""
    rules = {rule.target: rule for rule in layout.model_rules}
    output = rules.get("output.weight")
    return (rules["token_embd.weight"].source, output.source) if output and output.optional else ()


def with_own_output(layout: ModelLayout) -> ModelLayout:
    """Some families leave out a stored output matrix, as a mere copy. An adapter's is none."""
    output = tied_sources(layout)[1:]
    return replace(layout, usual_name=lambda n: n if n in output else layout.usual_name(n))


def match_tensors(
    layout: ModelLayout, stored: Mapping[str, Tensor], origin: str
) -> list[OutputTensor]:
    """Every rule must find its tensor, and every tensor its rule."""
    sources = _Sources({layout.usual_name(name): t for name, t in stored.items()}, origin)
    tensors = [OutputTensor(name, from_vector(name, v)) for name, v in layout.computed.items()]
    for first_choice, block in _all_rules(layout):
        rule = sources.choose(first_choice, block)
        if rule or not first_choice.optional:
            rule = rule or first_choice
            values = sources.take(rule, block)
            tensors.append(OutputTensor(rule.target.format(block), values, rule.substitutes))

    if unknown := sorted(stored.keys() - sources.taken):
        others = f" and {len(unknown) - 1} more" if len(unknown) > 1 else ""
        raise UnsupportedModelError(
            f"{origin} holds tensor {unknown[0]}{others}, unknown to the {layout.architecture} "
            "architecture as its config.json describes it; use the plain model"
        )
    return tensors


def part_settings(
    layout: ModelLayout, tensors: list[OutputTensor]
) -> tuple[list[OutputTensor], Metadata]:
    """The tensors that stay tensors, and the others as lists."""
    vectors = {each.name: each.values for each in tensors if layout.is_setting(each.name)}
    settings: Metadata = {
        name: vector.read(0, vector.shape[0], ALL_COLUMNS).ravel().tolist()
        for name, vector in vectors.items()
    }
    return [each for each in tensors if each.name not in vectors], settings


def _all_rules(layout: ModelLayout) -> Iterator[tuple[TensorRule, int | None]]:
    for rule in layout.model_rules:
        yield rule, None
    for block in range(layout.block_count):
        for rule in layout.block_rules(block):
            yield rule, block


@dataclass
class _Sources:
    by_name: Mapping[str | None, Tensor]
    origin: str
    taken: set[str] = field(default_factory=set)

    def choose(self, rule: TensorRule, block: int | None) -> TensorRule | None:
        """A fallback serves if the rule's tensor is missing, or has the fallback's shape."""
        found = self.by_name.get(next(self._names(rule, block)))
        if found and found.shape == rule.shape:
            return rule
        other = self.choose(rule.fallback, block) if rule.fallback else None
        return rule if found and not (other and other.shape == found.shape) else other

    def take(self, rule: TensorRule, block: int | None) -> Tensor:
        found = [self._checked(name, rule.shape) for name in self._names(rule, block)]
        tensor = stacked(found) if rule.parts else found[0]
        for view in rule.views:
            tensor = view(tensor)
        return tensor

    def _names(self, rule: TensorRule, block: int | None) -> Iterator[str]:
        return (rule.source.format(block, part=part) for part in rule.parts or [None])

    def _checked(self, name: str, shape: Shape) -> Tensor:
        if name not in self.by_name:
            raise ModelFileError(
                f"{self.origin} lacks tensor {name}, which its config.json calls for; "
                "download the whole model again"
            )
        tensor = self.by_name[name]
        if tensor.shape != shape:
            raise ModelFileError(
                f"Tensor {tensor.source} in {self.origin} has shape {tensor.shape} where "
                f"config.json calls for {shape}; take both files from the same model"
            )
        self.taken.add(tensor.source)
        return tensor
