import shutil
import subprocess

import pytest


@pytest.fixture
def pdflatex():
    """Compile a LaTeX file in its own folder, and return the log."""
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")

    def compile_file(path):
        command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", path.name]
        done = subprocess.run(command, cwd=path.parent, capture_output=True, text=True, errors="replace")
        assert done.returncode == 0, done.stdout[-2000:]
        return path.with_suffix(".log").read_text(errors="replace")

    return compile_file
