"""Run the notebooks and store their outputs: all of them, or those that are named.

uv run --group docs python examples/rebuild.py [NAME ...]
"""

import base64
import io
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image

FOLDER = Path(__file__).parent
NUTPIE_BARS = ("<IPython.core.display.HTML", "<nutpie.")


def with_a_palette(png: str) -> str:
    """Plots have few colours, so this makes them about a third of the size."""
    image, smaller = Image.open(io.BytesIO(base64.b64decode(png))), io.BytesIO()
    image.convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(
        smaller, "png", optimize=True
    )
    return base64.b64encode(smaller.getvalue()).decode()


def is_progress(output: nbformat.NotebookNode) -> bool:
    if output.output_type == "stream":
        return output.name == "stderr" and output.text.startswith("\r")
    return output.data.get("text/plain", "").startswith(NUTPIE_BARS)


def rebuild(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as folder:
        client = NotebookClient(
            notebook, record_timing=False, resources={"metadata": {"path": folder}}
        )
        if sys.platform != "win32":  # the kernel warns if it has to listen on a port
            client.km = client.create_kernel_manager()
            client.km.transport, client.km.ip = "ipc", f"{folder}/kernel"
        client.execute()
    notebook.metadata.language_info = {"name": "python", "pygments_lexer": "ipython3"}
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        cell.outputs = [output for output in cell.outputs if not is_progress(output)]
        for output in cell.outputs:
            if "image/png" in output.get("data", {}):
                output.data["image/png"] = with_a_palette(output.data["image/png"])
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for name in sys.argv[1:] or sorted(path.stem for path in FOLDER.glob("*.ipynb")):
        print(f"Running {name}", flush=True)
        rebuild(FOLDER / f"{name}.ipynb")
