"""The one list of cases, for the asv suite and for the comparison with peers."""

from dataclasses import dataclass, replace
from typing import Any

from benchmarks.jobs import HDBSCAN, NNLS, PCA, VCA, KMeans
from benchmarks.mcr import MCRALS
from benchmarks.workloads import Workload


@dataclass(frozen=True)
class Case:
    name: str
    job: Any
    workload: Workload
    backend: str = "numpy"
    least_ratio: float | None = None  # the target on a CPU: the fastest peer's time over ours
    most_seconds: float | None = None  # the target on an H100
    resident: bool = False

    @property
    def has_target(self) -> bool:
        return bool(self.least_ratio or self.most_seconds)


S, L, SCORES = Workload(), Workload(side=2048), Workload(side=450, scores=True)

_CPU_TARGETS = [
    Case("pca S", PCA(), S, least_ratio=1.1),
    Case("pca S16", PCA(), replace(S, uint16=True), least_ratio=2),
    Case("vca S", VCA(), S, least_ratio=4),
    Case("nnls S", NNLS(), S, least_ratio=15),
    Case("nnls-sum S", NNLS(sum_to_one=True), S, least_ratio=20),
    Case("nnls S, 20 endmembers", NNLS(), replace(S, materials=20), least_ratio=2),
    Case("kmeans S", KMeans(), S, least_ratio=4),
    Case("kmeans S, default fit", KMeans(n_iter=None), S, least_ratio=4),
    Case("kmeans S, k=4", KMeans(4), S, least_ratio=1.5),
    Case("kmeans S, k=256", KMeans(256), S, least_ratio=1.5),
    Case("kmeans Scores", KMeans(), SCORES, least_ratio=1.5),
    Case("mcr S", MCRALS(), S, least_ratio=1.2),
    Case("mcr S, NNLS peers", MCRALS(slow_peers=True), S, least_ratio=200),
    Case("hdbscan Scores", HDBSCAN(peer="fast_hdbscan"), SCORES, least_ratio=4),
    Case("hdbscan Scores, tree alone", HDBSCAN(peer="quitefastmst"), SCORES, least_ratio=1),
    Case("hdbscan 10,000 x 224", HDBSCAN(peer="brute"), Workload(side=100), least_ratio=5),
]

_UNTUNED = {
    "10,000 pixels": Workload(side=100),
    "10 million pixels, 30 bands": Workload(side=3163, bands=30),
    "30 bands": Workload(bands=30),
    "2,000 bands": Workload(side=200, bands=2000),
    "3 materials": Workload(materials=3),
    "30 materials": Workload(side=300, materials=30),
    "float64": Workload(float64=True),
    "BSQ file": Workload(file="bsq"),
    "BIL file, uint16": Workload(file="bil", uint16=True),
    "no-data": Workload(nodata=True),
    "Jasper Ridge": Workload(real="jasper"),
}

_GPU = [
    Case("pca L", PCA(), L, "cupy", most_seconds=0.020, resident=True),
    Case("vca L", VCA(), L, "cupy", most_seconds=0.030, resident=True),
    Case("nnls L", NNLS(), L, "cupy", most_seconds=0.004, resident=True),
    Case("nnls-sum L", NNLS(sum_to_one=True), L, "cupy", most_seconds=0.004, resident=True),
    Case("kmeans L", KMeans(), L, "cupy", most_seconds=50 * 0.002, resident=True),
    Case("mcr L", MCRALS(), L, "cupy", most_seconds=10 * 0.003, resident=True),
    Case("kmeans L, k=256", KMeans(256, 10), L, "cupy", resident=True),
    Case("pca L, from the host", PCA(), L, "cupy"),
    Case("nnls L, from the host", NNLS(), L, "cupy"),
    Case("hdbscan Scores of L", HDBSCAN(), replace(L, scores=True), "cupy", None, 2, True),
    Case("nnls L, 20 endmembers", NNLS(), replace(L, materials=20), "cupy", None, 0.040, True),
]

CASES = [
    *(
        replace(
            case, name=case.name + suffix, workload=replace(case.workload, shuffled=bool(suffix))
        )
        for case in _CPU_TARGETS
        for suffix in ("", ", shuffled")
    ),
    *(
        Case(f"{method} {name}", job, workload)
        for name, workload in _UNTUNED.items()
        for method, job in (
            ("pca", PCA(12 if workload.materials == 8 else workload.materials)),
            ("vca", VCA()),
            ("nnls", NNLS()),
        )
    ),
    Case("kmeans Indian Pines", KMeans(), Workload(real="pines"), least_ratio=1.5),
    *(
        Case(f"kmeans {name}", KMeans(), _UNTUNED[name])
        for name in (
            "10,000 pixels",
            "30 bands",
            "2,000 bands",
            "30 materials",
            "BSQ file",
            "float64",
        )
    ),
    *(
        Case(f"hdbscan {name}", HDBSCAN(n_components, peer="quitefastmst"), workload)
        for name, n_components, workload in (
            ("Scores, ten times", None, replace(SCORES, side=1423)),
            ("Scores, 1,000 pixels", None, replace(SCORES, side=32)),
            ("Scores, 3 materials", None, replace(SCORES, materials=3)),
            ("Scores, float64", None, replace(SCORES, float64=True)),
            ("S", "auto", S),
            ("BIL file, uint16", "auto", _UNTUNED["BIL file, uint16"]),
            ("Indian Pines", "auto", Workload(real="pines")),
        )
    ),
    Case("hdbscan Indian Pines, all bands", HDBSCAN(peer="brute"), Workload(real="pines")),
    Case(
        "hdbscan 10,000 x 224, 100 materials", HDBSCAN(peer="brute"), Workload(100, materials=100)
    ),
    Case("mcr S, to an equal fit", MCRALS(to_equal_fit=True), S, least_ratio=2),
    *(Case(f"mcr {name}", MCRALS(), workload) for name, workload in _UNTUNED.items()),
    *_GPU,
]
