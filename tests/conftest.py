import os

# Workers fill the cores, so the idle threads of a linear algebra library would only slow them.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

#: Each worker takes whole files. While the first compiles the common kernels, the next few need
#: other kernels or none. The last are too long to be left to the end.
FIRST = [
    "test_examples.py",
    "test_hazard_formulas.py",
    "tests/data/",
    "test_docs.py",
    "test_every_step.py",
    "test_any_result.py",
    "tests/bayes/",
]


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: next(k for k, x in enumerate([*FIRST, ""]) if x in item.nodeid))
