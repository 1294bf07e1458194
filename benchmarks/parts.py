"""The parts of the benchmark. Each fills in times, and the figures that sum them up."""

import math
import multiprocessing
import sys
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from statistics import geometric_mean

import numpy as np
import onnxruntime
import real_layers
import workloads
from onnx.reference import ReferenceEvaluator
from threadpoolctl import threadpool_limits
from timing import Work, best_times
from workloads import Workload

import refonnx
from refonnx.runtime.limits import available_cores

OURS, NUMPY, ORT, REFERENCE = "refonnx", "no kernels", "onnxruntime", "onnx.reference"
RUNTIMES = OURS, NUMPY, ORT, REFERENCE
TINY = 2, 3
_ON_CPU = {"providers": ["CPUExecutionProvider"]}


@dataclass
class Row:
    work: str
    seconds: dict[str, float]
    copy_share: float | None = None  # bytes read and written in a second, over a plain copy's

    def over(self, peer: str) -> float:
        return self.seconds[OURS] / self.seconds[peer]


@dataclass
class Figure:
    what: str
    value: float


@dataclass
class Bench:
    runtimes: tuple[str, ...]
    rounds: int
    only: str  # times the work whose name holds this
    rows: list[Row] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)

    def time(self, name: str, contenders: dict[str, Work], patience: float = 0.6) -> Row:
        print(f"timing {name}", file=sys.stderr, flush=True)
        self.rows.append(Row(name, best_times(contenders, self.rounds, patience)))
        return self.rows[-1]

    def wants(self, name: str) -> bool:
        return self.only.casefold() in name.casefold()

    def runs(self, work: Workload) -> dict[str, Work]:
        return _agreeing(work, {runtime: _loader(runtime, work)() for runtime in self.runtimes})

    def on_one_thread(self, work: Workload, patience: float = 0.6) -> Row:
        """Beside onnxruntime alone: onnx.reference lacks many of these operators."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        peer = onnxruntime.InferenceSession(work.model.SerializeToString(), options, **_ON_CPU)
        ours = refonnx.Session(work.model, threads=1)
        runs = {OURS: partial(ours.run, work.feeds), ORT: partial(peer.run, None, work.feeds)}
        with threadpool_limits(1):
            return self.time(f"{work.name}, one thread", _agreeing(work, runs), patience)

    def summarise(self, what: str, rows: list[Row]) -> None:
        for peer in (ORT, REFERENCE):
            if rows and peer in rows[0].seconds:
                ratio = geometric_mean(row.over(peer) for row in rows)
                self.figures.append(Figure(f"{what}, over {peer}", ratio))

    def name_worst(self, what: str, rows: list[Row]) -> None:
        if worst := max(rows, key=lambda row: row.over(ORT), default=None):
            self.figures.append(Figure(f"worst {what} ({worst.work}), over {ORT}", worst.over(ORT)))


def _agreeing(work: Workload, runs: dict[str, Work]) -> dict[str, Work]:
    """The runtimes must agree, or their times mean nothing."""
    ours, theirs = (np.asarray(runs[runtime]()[0]) for runtime in (OURS, ORT))
    step = int(ours.dtype in (np.int8, np.uint8))  # A tie may round the other way.
    ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
    allowed = max(work.tolerance * np.abs(ours).max(), step)
    np.testing.assert_allclose(ours, theirs, atol=allowed, err_msg=work.name)
    return runs


def _loader(runtime: str, work: Workload) -> Callable[[], Callable[[], list[np.ndarray]]]:
    """Every runtime has its default options, and gets the model in the form that it reads."""
    model, feeds = work.model, work.feeds
    if runtime == ORT:
        data = model.SerializeToString()
        return lambda: partial(onnxruntime.InferenceSession(data, **_ON_CPU).run, None, feeds)
    if runtime == REFERENCE:
        return lambda: partial(ReferenceEvaluator(model).run, None, feeds)
    return lambda: partial(refonnx.Session(model, kernels=runtime == OURS).run, feeds)


def nodes(bench: Bench) -> None:
    rows = []
    for shape in workloads.SHAPES:
        bandwidth = _copy_bandwidth(4 * math.prod(shape))
        for work in workloads.single_nodes(*shape):
            if not bench.wants(name := f"{work.name} {shape[0]}x{shape[1]}"):
                continue
            runs = bench.runs(work)
            rows.append(row := bench.time(name, runs))
            if work.name in workloads.MEMORY_BOUND:
                moved = sum(x.nbytes for x in (*work.feeds.values(), *runs[OURS]()))
                row.copy_share = moved / row.seconds[OURS] / bandwidth
    bench.summarise("single nodes, geometric mean", rows)
    bench.name_worst("node", rows)


def layers(bench: Bench) -> None:
    wanted = [item for item in real_layers.LAYERS.items() if bench.wants(item[0])]
    rows = [bench.on_one_thread(real_layers.workload(*item)) for item in wanted]
    bench.summarise(f"{len(rows)} real layers on one thread, geometric mean", rows)
    bench.name_worst("layer", rows)


def networks(bench: Bench) -> None:
    drawn = {"MobileNetV2": real_layers.mobilenet, "decoder on one token": real_layers.decoder}
    makers = {name: partial(real_layers.workload, name, make) for name, make in drawn.items()} | {
        "MiniLM": workloads.minilm,
        "ResNet-50": workloads.resnet50,
        "MiniLM, int8": workloads.int8_minilm,
        "MiniLM, 4 bits": workloads.four_bit_minilm,
        "Piper": workloads.piper,
        "whisper-tiny's encoder": workloads.whisper_encoder,
    }
    for name, make in makers.items():
        if bench.wants(name):
            row = bench.on_one_thread(make(), patience=4)
            bench.summarise(row.work, [row])


def _copy_bandwidth(size: int) -> float:
    """Bytes read and written in a second, by one core or by all, whichever is more."""
    source, target, cores = np.ones(size, np.uint8), np.ones(size, np.uint8), available_cores()
    shares = np.array_split(target, cores), np.array_split(source, cores)
    repeats = max(1, 2**25 // size)  # hides the time to wake a thread

    def copy(to: np.ndarray, data: np.ndarray) -> None:
        for _ in range(repeats):
            np.copyto(to, data)

    with ThreadPoolExecutor(cores) as pool:
        copies = {"one": lambda: copy(target, source), "all": lambda: list(pool.map(copy, *shares))}
        return 2 * size * repeats / min(best_times(copies, 5, 1).values())


def chain(bench: Bench) -> None:
    name = "chain of 8 nodes 8192x1024"
    bench.summarise(name, [bench.time(name, bench.runs(workloads.chain(8, 8192, 1024)))])


def load(bench: Bench) -> None:
    for name, length in (("load and run 1 tiny node", 1), ("load and run 10 tiny nodes", 10)):
        work = workloads.chain(length, *TINY)
        loaders = {runtime: _loader(runtime, work) for runtime in bench.runtimes}
        once = {runtime: lambda start=start: start()() for runtime, start in loaders.items()}
        bench.summarise(name, [bench.time(name, once)])


def tiny(bench: Bench) -> None:
    bench.time("run 1 tiny node", bench.runs(workloads.chain(1, *TINY)))
    name = "run 1,000 tiny nodes"
    cases = {
        name: workloads.chain(1000, *TINY),
        f"{name}, with Transposes": workloads.in_turn(1000),
        # With no two elementwise nodes in a row, this shows the cost of a node that runs alone.
        f"{name}, none fused": workloads.chain(1000, *TINY, between="Concat <axis = 0> ({})"),
    }
    for name, work in cases.items():
        bench.summarise(name, [bench.time(name, bench.runs(work))])


def models(bench: Bench) -> None:
    rows = []
    for name, make in (("MiniLM", workloads.minilm), ("ResNet-50", workloads.resnet50)):
        if not bench.wants(name):
            continue
        work = make()
        contenders = bench.runs(work) | {"BLAS": _products_alone(work)}
        if name == "MiniLM":
            contenders["float16"] = _loader(OURS, workloads.minilm(half=True))()
        rows.append(row := bench.time(name, contenders, patience=4))
        bench.figures.append(Figure(f"{name}, over its float64 BLAS calls", row.over("BLAS")))
        if "float16" in contenders:
            bench.figures.append(Figure("MiniLM, float16 over float32", 1 / row.over("float16")))
    bench.summarise("MiniLM and ResNet-50, geometric mean", rows)


def _products_alone(work: Workload) -> Work:
    """The model's matrix products and convolutions, as bare float64 products of those sizes."""
    products = []
    for step in refonnx.Session(work.model).trace(work.feeds):
        if step.node.op_type not in ("MatMul", "Gemm", "Conv"):
            continue
        a, b, y = step.inputs[0], step.inputs[1], step.outputs[0]
        if step.node.op_type == "Conv":
            shapes = (len(b), b[0].size), (b[0].size, y.size // len(b))
        elif b.ndim == 2:
            depth = b.size // y.shape[-1]
            shapes = (a.size // depth, depth), (depth, y.shape[-1])
        else:
            shapes = a.shape, b.shape
        left, right = map(np.ones, shapes)
        products.append((left, right))
    # One block takes every result, so that it stays in the cache.
    room = np.empty(max((a @ b).size for a, b in products))
    calls = [(a, b, np.ndarray((a @ b).shape, buffer=room)) for a, b in products]
    return lambda: [np.matmul(*call) for call in calls]


def memory(bench: Bench) -> None:
    """Each in a new process, whose pool of buffers is empty."""
    for runtime in [name for name in bench.runtimes if name in (OURS, NUMPY)]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            peak = process.submit(_peak_tensors, runtime == OURS).result()
        what = f"peak memory on a 200-node chain, in 32 MB tensors ({runtime})"
        bench.figures.append(Figure(what, peak))


def _peak_tensors(kernels: bool) -> float:
    """All that loading and two runs allocate, beside the feeds."""
    _, model, feeds, _ = workloads.chain(200, 8192, 1024)
    refonnx.run(*workloads.chain(1, *TINY)[1:3])  # imports
    tracemalloc.start()
    session = refonnx.Session(model, kernels=kernels)
    for _ in range(2):
        session.run(feeds)
    return tracemalloc.get_traced_memory()[1] / feeds["x"].nbytes


PARTS = {
    part.__name__: part for part in (nodes, layers, networks, chain, load, tiny, models, memory)
}
