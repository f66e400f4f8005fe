"""Short programs with Python state give the same with and without TinyJit, and plain ones replay.

A paragraph of a table is a program, under its name. A line with no sign sets it up. Lines with `>`
are the step's body, which has `y` and returns it. Each line with `!` is a change, made after a few
calls and followed by as many. A line with `?` is compared after each call, as the result is.
"""

import textwrap

import pytest

from extra.programs.state.twice import MARK, compare, run

CHANGING = """
# a counter decides when to train
i, w = 0, Tensor([1.0, 2.0], requires_grad=True); opt = nn.optim.SGD([w], lr=1)
> global i; i += 1
> with Tensor.train():
>     (w * y).sum().backward()
>     if i % 3 == 0: opt.step(); opt.zero_grad()
? i, w, w.grad

# a position in a cache
self, cache = types.SimpleNamespace(pos=0), Tensor.zeros(8, 2).contiguous()
> cache[self.pos] = y; self.pos += 1
? cache, self.pos

# a flag that the body toggles
self = types.SimpleNamespace(on=False)
> self.on = not self.on; y = y * (2 if self.on else 3)

# a counter that stops
left = [2]
> left[0] = max(left[0] - 1, 0); y = y * left[0]
! left[0] = 3

# a counter in a default argument
def tick(memo=[0]): memo[0] += 1; return memo[0]
> y = y * tick()

# a counter of instances
class Layer:
    made = 0
    def __init__(self): Layer.made += 1
> Layer()
? Layer.made

# a value that the body only writes
self = types.SimpleNamespace(last=0)
> self.last = 3
! self.last = 0; see(self.last)
? self.last

# an attribute that the body deletes
self = types.SimpleNamespace()
> vars(self).pop('stale', None)
! self.stale = 1; see(self)
? self

# a log that the body only adds to
log = []
> log.append(y.shape)
? log

# random
random.seed(0)
> y = y * random.random()

# a random function imported by name
from random import random as draw, seed
seed(0)
> y = y * draw()

# a shuffle
random.seed(0)
> order = [1, 2, 3, 4]; random.shuffle(order); y = y * order[0]

# np.random
np.random.seed(0)
> y = y * Tensor(np.random.rand(2).astype('float32'))

# a generator of NumPy
rng = np.random.default_rng(0)
> y = y * int(rng.integers(100))

# a clock
stamp, stamps = Tensor([0], dtype='int64'), set()
> stamp.assign(Tensor([time.perf_counter_ns()], dtype='int64'))
? stamps.add(stamp.item()), len(stamps)

# next
batches = iter([Tensor([n, 1.0]) for n in range(9)])
> y = y * next(batches)

# a loop over a generator
batches = (n for n in range(99))
> for n in batches: y = y * n; break

# unpacking from a count
count = itertools.count()
> [(_, n)] = zip('a', count); y = y * n

# pop
items = list(range(9))
> y = y * items.pop()
? items

# a queue
items = queue.Queue(); [items.put(n) for n in range(9)]
> y = y * items.get_nowait()

# a line of a file
lines = io.StringIO('1 22 333 4444 55555'.replace(' ', chr(10)))
> y = y * len(lines.readline())

# a class default, then an attribute
class Model: training = True
self = Model()
> y = y * (2 if self.training else 3)
! self.training = False
! del self.training
! Model.training = False

# an attribute added later
self = types.SimpleNamespace()
> y = y * getattr(self, 'scale', 1)
! self.scale = 2

# an attribute whose absence is caught
self = types.SimpleNamespace()
> try: y = y * self.scale
> except AttributeError: pass
! self.scale = 2

# a method replaced on the class and the instance
class Base:
    def scale(self): return 1
class Model(Base): pass
self = Model()
> y = y * self.scale()
! Base.scale = lambda self: 2
! Model.scale = lambda self: 3
! self.scale = lambda: 4

# a special method added later
class Switch: pass
switch = Switch()
> y = y * (2 if switch else 3)
! Switch.__bool__ = lambda self: False

# a global that hides a builtin
> y = y * abs(-2)
! abs = lambda n: n

# an attribute of a module
config = module('config', 'scale = 2')
> y = y * config.scale
! config.scale = 3

# an import in the body
module('config', 'scale = 2')
> from config import scale; y = y * scale
! sys.modules['config'].scale = 3

# a function of the standard library that is replaced
from unittest import mock
patch = mock.patch('math.isqrt', lambda n: 5)
> y = y * math.isqrt(4)
! with patch: see(step(x))

# a cached property is cleared while another object stands in
class Box: scale = functools.cached_property(lambda self: source)
source, first, second = 1, Box(), Box(); box = first
> y = y * box.scale
! source, box = 2, second; del first.scale
! source, box = 3, first
? list(vars(first))

# an attribute becomes a property that counts its reads
class Box: pass
box, reads = Box(), []; box.scale = 1
> y = y * box.scale
! Box.scale = property(lambda self: reads.append(0) or 2)
? len(reads)

# an attribute of a tensor becomes a property that counts its reads
class Weight(Tensor): pass
w, reads = Weight([1.0]), []; w.scale = 1
> y = y * w.scale
! Weight.scale = property(lambda self: reads.append(0) or 2)
? len(reads)

# a property hides the arguments of a partial
class Scale(functools.partial): pass
scale, reads = Scale(abs, 2), []
> y = y * scale()
! Scale.args = property(lambda self: reads.append(0) or (2,)); x = x + 1
? len(reads)

# a slot is emptied, and a new hook counts its reads
class Box: __slots__ = ('scale',)
box, reads = Box(), []; box.scale = 1
> y = y * box.scale
! Box.__getattr__ = lambda self, name: reads.append(name) or 2; del box.scale
? len(reads)

# a new hook counts the reads of every attribute
class Box:
    def scale(self): return 2
box, reads = Box(), []
> y = y * box.scale()
! Box.__getattribute__ = lambda self, name: reads.append(name) or (lambda: 3)
? len(reads)

# a module's own method reads it
settings = types.ModuleType('settings'); settings.scale = 1; read = settings.__getattribute__
> y = y * read('scale')
! settings.scale = 2

# a method of the class of modules reads one
settings = types.ModuleType('settings'); settings.scale = 1
> y = y * types.ModuleType.__getattribute__(settings, 'scale')
! settings.scale = 2

# a method of None filters a list
scales, is_set = [None, 2], None.__ne__
> y = y * sum(filter(is_set, scales))
! scales[0] = 3

# a module's __getattr__, asked of an unknown value
config = module('config', 'def __getattr__(name): return table[0]')
config.table = [1]
configs = [config]
> y = y * next(iter(configs)).scale
! config.table[0] = 3

# a logger's level, asked of an unknown value
loggers = [logging.Logger('log')]
> y = y + next(iter(loggers)).level
! loggers[0].setLevel(3)

# a method of Tensor that is replaced
from unittest import mock
patch = mock.patch.object(Tensor, 'relu', Tensor.neg)
> y = y.relu()
! with patch: see(step(x))

# a closure made in another module
scale = [2]; scaled = module('other', 'make = lambda s: lambda y: y * s[0]').make(scale)
> y = scaled(y)
! scale[0] = 3

# a decorator of another module, without wraps
scale = 2
@module('other', 'wrap = lambda f: lambda y: f(y)').wrap
def scaled(y): return y * scale
> y = scaled(y)
! scale = 3

# the environment
os.environ['SCALE'] = '2'
> y = y * int(os.environ['SCALE'])
! os.environ['SCALE'] = '3'

# __getitem__
class Config:
    def __getitem__(self, key): return self.table[key]
cfg = Config(); cfg.table = {'lr': 2}
> y = y * cfg['lr']
! cfg.table['lr'] = 3

# getattr with a computed name
c = types.SimpleNamespace(w0=Tensor([1.0]), w1=2)
> for j in range(2): y = y * getattr(c, f'w{j}')
! c.w0 = Tensor([5.0])
! c.w1 = 3

# vars
cfg = types.SimpleNamespace(low=0, high=1)
> y = (lambda low, high: y.clamp(low, high))(**vars(cfg))
! cfg.high = 2

# __iter__
class Layers:
    def __iter__(self): return iter(self.held)
layers = Layers(); layers.held = [Tensor.neg]
> for layer in layers: y = layer(y)
! layers.held.append(Tensor.square)

# a keyword-only default
def scaled(y, *, by=2): return y * by
> y = scaled(y)
! scaled.__kwdefaults__['by'] = 3

# a pattern
cfg = types.SimpleNamespace(mode='a')
> match cfg:
>     case types.SimpleNamespace(mode='a'): y = -y
! cfg.mode = 'b'

# a format string
cfg = types.SimpleNamespace(name='a')
> y = y * len('{0.name}'.format(cfg))
! cfg.name = 'bc'

# the identity of equal lists
a = b = [1]
> y = y * (2 if a is b else 3)
! b = [1]

# numbers that are equal but not the same
n = 0.0
> y = y.cast('int32') * type(n)(math.copysign(2, n))
! n = -0.0
! n = 0

# a set
on = {'a'}
> y = y * (2 if 'b' in on else 3)
! on.add('b')

# a deque
recent = collections.deque([1], maxlen=2)
> y = y * sum(recent)
! recent.append(2)

# a deque as an argument
given = collections.deque([Tensor([1.0])])
> y = y * given[-1] * len(given)
! given.append(Tensor([2.0]))
! given.rotate()

# a reordered dict
layers = {'a': Tensor.neg, 'b': Tensor.relu}
> y = y.sequential(list(layers.values()))
! layers['a'] = layers.pop('a')

# a reordered dict as an argument
given = {'a': 1, 'b': 2}
> y = y * next(iter(given.values()))
! given['a'] = given.pop('a')

# a list of 2,001 items
items = [1] * 2001
> y = y * sum(items)
! items[1000] = 2

# a large batch refilled in place
batch = np.zeros((750, 500), 'float32')
> y = y + Tensor(batch).sum()
! batch[:] = 1
! batch[377, 211] = 9

# a large batch as an argument
given = np.zeros((750, 500), 'float32')
> y = y + Tensor(given).sum()
! given[377, 211] = 9

# one batch of a large data set
given = types.SimpleNamespace(images=np.zeros((200_000, 2), 'float32'))
> y = y + Tensor(given.images[70_000])
! given.images[70_000] = 1

# an array of a tensor's memory
source = Tensor([1.0, 2.0]).realize(); shared = np.from_dlpack(source)
> y = y * float(shared[0])
! source.add_(1).realize()

# a bytearray
raw = bytearray([1, 2])
> y = y * Tensor(raw)
! raw[0] = 3

# a result that the caller changes
> return y, []
! step(x)[1].append(1); x = x + 1; step(x)[1].append(2)

# a write on a thread
total = Tensor([0.0])
> thread = threading.Thread(target=lambda: total.add_(1))  # may be refused
> thread.start(); thread.join(20)
? total

# a counter on a thread
count = [0]
def tick(): count[0] += 1
> thread = threading.Thread(target=tick); thread.start(); thread.join(20)
? count

# a read on a thread that already runs
pool, cfg = concurrent.futures.ThreadPoolExecutor(1), {'n': 2}; pool.submit(int).result()
> y = y * pool.submit(lambda: cfg['n']).result(20)
! cfg['n'] = 3

# a gradient through a jitted function, after a thread has started
w = Tensor([1.0, 2.0], requires_grad=True)
inner = TinyJit(lambda w: w * w)
> concurrent.futures.ThreadPoolExecutor(1).submit(int).result()
> inner(w).sum().backward()
? w.grad

# a new seed on a thread, in a copy of the context
def draw(y): Tensor.manual_seed(seed); return y + Tensor.rand(2)
seed, pool = 1, concurrent.futures.ThreadPoolExecutor(1)
> y = pool.submit(contextvars.copy_context().run, draw, y).result()
! seed = 2

# a tensor in an array of objects
box = np.empty(1, object)
box[0] = [Tensor([1.0, 0.0])]
> y = y + box[0][0]
! box[0][0] = Tensor([2.0, 0.0])

# a gradient on a thread
pool, w = concurrent.futures.ThreadPoolExecutor(1), Tensor([1.0], requires_grad=True)
> pool.submit(lambda: w.sum().backward()).result(20)  # may be refused
? w.grad

# a handler around a read
> try: y = y * y.sum().item()  # may be refused
> except Exception: y = -y
! x = x + 1

# a read whose error a finally clause drops
> try: y = y * y.sum().item()  # may be refused
> finally: return y
! x = x + 1
"""

ORDINARY = """
# printing
> print('shape', y.shape, f'{y.dtype}', flush=True); sys.stdout.write('done')

# logging
log = logging.Logger('train'); log.addHandler(logging.StreamHandler(io.StringIO()))
> log.info('shape %s', y.shape); log.debug('more')

# logging that is turned off
> logging.getLogger('train').debug('shape %s', y.shape)

# a dataclass
@dataclasses.dataclass
class Config:
    scale: float = 2.0
    sizes: list = dataclasses.field(default_factory=lambda: [1, 2])
cfg = Config()
> y = y.reshape(cfg.sizes) * cfg.scale * dataclasses.asdict(cfg)['scale']
! cfg.scale = 3.0

# a frozen dataclass as an argument
given = dataclasses.make_dataclass('Config', ['scale'], frozen=True)(2)
> y = y * given.scale

# argparse
parser = argparse.ArgumentParser(); parser.add_argument('--scale', type=float)
args = parser.parse_args(['--scale', '2'])
> y = y * args.scale

# an enum and a named tuple
Mode = enum.Enum('Mode', 'sum max'); cfg = collections.namedtuple('Config', 'mode')(Mode.sum)
> y = y.sum() if cfg.mode is Mode.sum and cfg.mode.name == 'sum' else y.max()

# math
> y = y * math.sqrt(y.shape[0] * 2) + math.prod(y.shape) + round(math.log2(math.pi))

# NumPy on constants
> y = y * float(np.sqrt(4)) + Tensor(np.linspace(0, 1, 2, dtype='float32')) + int(np.prod(y.shape))

# a small table in NumPy
table = np.arange(4, dtype='float32')
> y = y * Tensor(table[::2]) + float(table.mean())

# one batch of a large data set in a tensor
given = Tensor(np.ones((200_000, 2), 'float32'))
> y = y + given[Tensor.randint(4, high=200_000)].sum(0)

# one batch of a large data set in NumPy
given = types.SimpleNamespace(images=np.ones((200_000, 2), 'float32'))
> y = y + Tensor(given.images[64:68]).sum(0)

# one batch of a long list
given = types.SimpleNamespace(batches=[[n, 1.0] for n in range(20_000)])
> y = y + Tensor(given.batches[7])

# a data set that the body never reads
self = types.SimpleNamespace(scale=2, images=np.ones(10**6), rng=random.Random(), batches=iter('a'))
> y = y * self.scale

# a counter that the body never reads
self = types.SimpleNamespace(scale=2, epoch=0)
> y = y * self.scale
! self.epoch += 1

# randomness on a branch not taken
is_noisy = False
> y = y * (random.random() if is_noisy else 2)

# containers and iterators of the body's own
> parts = []; sizes = collections.defaultdict(int)
> for n, part in enumerate(zip(y.chunk(2), itertools.count())): parts.append(part[0]); sizes[n] += 1
> y = functools.reduce(operator.add, (part * len(sizes) for part in reversed(parts)))

# objects of the body's own
class Meter:
    def __init__(self): self.total = 0
    def add(self, y): self.total += y; return self
> y = Meter().add(y).add(y).total

# properties, inheritance and abstract classes
class Base(abc.ABC):
    @property
    def scale(self): return 2
    def __call__(self, y): return y * self.scale
class Model(Base):
    def __call__(self, y): return super().__call__(y) + isinstance(self, Base)
model = Model()
> y = model(y)

# a context manager and a handler
@contextlib.contextmanager
def section(name): yield name
> with section('a'), no_grad():
>     try: y = y * {}['scale']
>     except KeyError: y = y * 2

# regular expressions and JSON
digits = re.compile('[0-9]+').match
> y = y * json.loads(digits('12 px')[0])

# a property that hides an attribute
class Box: pass
boxes = [Box()]
boxes[0].get = lambda: 1
Box.get = property(lambda self: lambda: 2)
> y = y * list(boxes)[0].get()

# a cache of a pure function
scale = functools.lru_cache(lambda size: size * 2)
> y = y * scale(y.shape[0])

# an import in the body
> import math; from tinygrad import dtypes; y = y.cast(dtypes.int32) * math.isqrt(4)

# another jitted function
double = TinyJit(lambda y: y * 2)
> y = double(double(y))

# a counter in a tensor
count = Tensor([0])
> y = (count.add_(1) % 3 == 0).where(y, 0)

# a position in a Variable
cache, at = Tensor.zeros(4, 2).contiguous(), Variable('at', 0, 3); given = at.bind(0)
> cache[given] = y; y = cache[: given + 1].sum(0)
! given = at.bind(2)

# training with dropout and a learning rate set outside
layer = nn.Linear(2, 2); layer.weight.assign(1); layer.bias.assign(0)
opt = nn.optim.SGD(nn.state.get_parameters(layer), lr=1, momentum=0.5)
> with Tensor.train(): opt.zero_grad(); layer(y.dropout(0.5)).sum().backward(); opt.step()
! opt.lr = 0.5
? layer.weight
"""


def table(text):
    paragraphs = [paragraph.splitlines() for paragraph in text.strip().split("\n\n")]
    return [pytest.param(lines, id=name.removeprefix("# ")) for name, *lines in paragraphs]


def program(lines, must_replay=False):
    """The step takes `given` as an argument, if the program has that name."""

    def signed(sign):
        return [line[2:] for line in lines if line[0] == sign]

    more = ", given" * any("given" in line for line in lines)
    body = "\n".join([f"print({MARK!r})", *signed(">"), "return y"])
    source = [line for line in lines if line[0] not in ">!?"]
    source += [f"@TinyJit\ndef step(y{more}):", textwrap.indent(body, "    ")]
    source += ["x = Tensor([1.0, 2.0])", *["warnings.simplefilter('error')"] * must_replay]
    for change in ["", *signed("!")]:
        source += [change, *[f"see(step(x{more}), {', '.join(signed('?'))})"] * 4]
        source += [f"must_replay(step, x{more})"] * must_replay
    return "\n".join(source)


@pytest.mark.parametrize("lines", table(CHANGING))
def test_a_step_gives_what_it_gives_without_the_jit(lines):
    source = program(lines)
    assert len(set(run(source, "CPU", is_plain=True).seen)) > 1, "a stale replay would pass"
    assert compare(source, "CPU").fault is None


@pytest.mark.parametrize("lines", table(ORDINARY))
def test_an_ordinary_step_replays_with_no_warning(lines):
    outcome = compare(program(lines, must_replay=True), "CPU")
    assert outcome.fault is None
    assert outcome.replays >= outcome.calls / 2
