"""Average gradients over the ranks, once for each time that they change."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from weakref import WeakValueDictionary

from tinygrad.config import no_grad
from tinygrad.distributed import collectives, job
from tinygrad.distributed.averaged import is_average, note_average
from tinygrad.distributed.buckets import buckets_of, topic_of
from tinygrad.dtype import widened
from tinygrad.lazy.overwrite import plan_overwrites
from tinygrad.lazy.realize import realize
from tinygrad.nn import checks
from tinygrad.nn.optim.clipping import around_clipping
from tinygrad.tensor import Tensor
from tinygrad.transforms.bodies import is_tracing

replicated: WeakValueDictionary[int, Tensor] = WeakValueDictionary()  # parameters, by their ids


def average_gradients(parameters: Iterable[Tensor]) -> None:
    """Replace each parameter's gradient with its mean over the ranks.

    After `data_parallel`, `step` and `clip_grad_norm_` do so themselves. Call it before you read or
    change gradients in any other way.

    >>> from tinygrad import distributed
    >>> w = Tensor([3.0], requires_grad=True)
    >>> loss = w.square().sum().backward()
    >>> distributed.average_gradients([w])
    >>> w.grad.tolist()
    [6.0]
    """
    params = checks.distinct_tensors("average_gradients", parameters)
    if job.world_size() > 1:
        average(params)


@no_grad()
def average(params: Sequence[Tensor]) -> None:
    grads = unaveraged(params)
    buckets, scale = buckets_of(grads), 1 / job.world_size()
    # Both the scaling and the packing become part of the kernels that compute the gradients.
    packed = [_packed([grads[number] * scale for number in bucket]) for bucket in buckets]
    realize_with_readers(packed, params, but=[params[number].grad for number in grads])
    for bucket in buckets:
        topic, start = topic_of("gradients", bucket, params), 0
        mean = collectives.plainly_reduced(packed.pop(0), "sum", topic)
        for param in (params[number] for number in bucket):
            end = start + param.numel()
            param.grad = mean if len(bucket) == 1 else mean[start:end].reshape(param.shape).clone()
            start = end
            note_average(param)


def _packed(grads: Sequence[Tensor]) -> Tensor:
    """A gradient that travels alone keeps its shape, so it is received where it will stay."""
    return grads[0] if len(grads) == 1 else Tensor.cat(*(grad.flatten() for grad in grads))


def realize_with_readers(
    packed: Sequence[Tensor], params: Sequence[Tensor], but: Sequence[Tensor | None] = ()
) -> None:
    """A collective computes only what it sends, so each bucket would run the whole model again.

    So would the update, for the pending values that read the old parameters, such as the loss.
    """
    if packed and not is_tracing():
        old = {param._value: param._value for param in params if param._value.buffer}
        readers = plan_overwrites({x._value for x in but if x is not None}, old).readers
        realize([*(bucket._value for bucket in packed), *readers])


def unaveraged(params: Sequence[Tensor]) -> dict[int, Tensor]:
    """By position, each gradient that is still to be averaged, in at least float32.

    A gradient that only other ranks have counts as zeros here. A trace cannot ask about that,
    since the other ranks may be replaying.
    """
    numbers = {n for n, p in enumerate(params) if p.grad is not None and not is_average(p.grad)}
    if not is_tracing():
        asked = f"the averaging of the gradients of {len(params)} parameters"
        numbers = numbers.union(*job.link().share(asked, numbers))
    grads = {}
    for number in sorted(numbers):
        collectives.check("average_gradients", param := params[number])
        grad = param.zeros_like() if param.grad is None else param.grad
        grads[number] = grad.cast(widened(grad.dtype))
    return grads


@contextlib.contextmanager
def _averaged_for_clipping(params: list[Tensor]) -> Iterator[None]:
    if shared := [param for param in params if id(param) in replicated]:
        average(shared)
    yield
    if len(shared) == sum(p.grad is not None or id(p) in replicated for p in params):
        for param in shared:  # all ranks scaled them by the same factor
            note_average(param)


around_clipping.append(_averaged_for_clipping)
