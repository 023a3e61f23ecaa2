"""The check of includes states the architecture's true edges, and refuses any other."""

import includes
import pytest

from tools.paths import ROOT


def test_a_folder_includes_only_folders_above_it():
    folders = list(includes.RULES)
    for index, folder in enumerate(folders):
        assert set(includes.RULES[folder]) <= set(folders[:index]), folder


def test_every_allowed_edge_is_in_use():
    used = set()
    for top in {folder.partition("/")[0] for folder in includes.RULES}:
        for path in (ROOT / top).rglob("*.[ch]*"):
            if path.suffix in (".c", ".h", ".cpp", ".cu", ".cuh"):
                folder = includes.folder_of(str(path.relative_to(ROOT)))
                matches = map(includes.INCLUDE.match, path.read_text().splitlines())
                used |= {(folder, includes.folder_of(match[2])) for match in matches if match}
    allowed = {(folder, other) for folder, others in includes.RULES.items() for other in others}
    assert allowed - used == set()


@pytest.mark.parametrize(
    ("path", "line"),
    [
        ("coordinator/api/http/server.c", '#include "coordinator/api/openai/routes.h"'),
        ("coordinator/api/openai/chat.c", '#include "coordinator/api/native/client.h"'),
        ("coordinator/ranks/ranks.c", '#include "coordinator/cluster/hosts.h"'),
        ("coordinator/scheduler/rows.c", '#include "../util/json.h"'),
        ("kernels/cpu/kv.c", '#include "common/model/model.h"'),
        ("worker/forward.c", "#include <cuda_runtime.h>"),
    ],
)
def test_an_include_against_the_architecture_is_refused(path, line):
    (problem,) = includes.problems(path, f'#include "common/base/size.h"\n{line}\n')
    assert problem.startswith(f"{path}:2: includes ")
