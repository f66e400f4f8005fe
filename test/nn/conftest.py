import pytest

from tinygrad import TinyJit


@pytest.fixture(params=[lambda function: function, TinyJit], ids=["plain", "jit"])
def wrap(request):
    """A decorator that must change no result."""
    return request.param
