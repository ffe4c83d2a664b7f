"""The progress bar of training."""

import contextlib
import sys
from collections.abc import Callable, Iterator

from shoal._calls import Json


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextlib.contextmanager
def progress_bar(wanted: bool | None) -> Iterator[Callable[[Json], None]]:
    """Gives the function that moves the bar. By default only terminals and notebooks show it."""
    from tqdm import tqdm

    # The text bar needs no widgets, and stays in a saved notebook.
    with tqdm(
        total=1.0,
        desc="training",
        bar_format="{l_bar}{bar}| {elapsed}<{remaining}{postfix}",
        disable=not (_is_watched() if wanted is None else wanted),
        miniters=0,
    ) as bar:

        def show(progress: Json) -> None:
            text = f"epoch {progress['epoch']}, step {progress['steps']}"
            if progress["loss"] is not None:
                text += f", loss {progress['loss']:.4f}"
            bar.set_postfix_str(text, refresh=False)
            bar.n = min(progress["done"], 1.0)
            bar.update(0)

        yield show
        bar.n = 1.0  # Early stopping ends a run before its last epoch.
