"""Uses the checkout as another project, or a user's pip, would."""

import shutil
import subprocess

import pytest
from programs import ROOT


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def commit_working_tree(repository):
    """Returns a new git repository with the checkout's files, committed or not."""
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    listed = call("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (repository / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, repository / name)
    git = ["git", "-C", repository, "-c", "user.name=Test", "-c", "user.email=test@example.org"]
    call(*git, "init", "--initial-branch=main")
    call(*git, "add", "--all")
    call(*git, "commit", "--no-gpg-sign", "--no-verify", "--message=The working tree")
    return repository
