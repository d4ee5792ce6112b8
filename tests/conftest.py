import os

# Workers fill the cores, so the idle threads of a linear algebra library would only slow them.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

#: Each worker takes whole files. The first of these compiles into a cache of its own, while the
#: second fills the one that all other tests use; the rest are too long to be left to the end.
FIRST = ["test_bounds.py", "test_examples.py", "test_docs.py", "test_any_result.py"]


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: [*FIRST, item.path.name].index(item.path.name))
