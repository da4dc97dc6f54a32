import subprocess

import pytest
from conftest import shell


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        ("pre", ["predict"]),
        ("run", ["run"]),
        ("predict gemm-", ["gemm-rs", "gemm-ar"]),
        ("predict gemm-rs --schedule e", ["epilogue"]),
        ("predict gemm-rs --system h1", ["h100-sxm"]),
        ("predict gemm-rs --to", []),
        ("predict moe --to", ["--tokens", "--top-k"]),
        ("sweep all-reduce --set link.ban", ["link.bandwidth="]),
        ("run gemm --device ''", ["cpu", "cuda"]),
        ("shard ad", ["addmm"]),
        ("predict model --config deep", ["deepseek-v3"]),
        ("trace ''", []),
    ],
)
def test_bash_completes(line, wanted):
    script = f"""source <(fusesim completion bash); COMP_WORDS=(fusesim {line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
    _fusesim; echo "${{COMPREPLY[@]}}" """
    assert shell(script).stdout.split() == wanted


def test_zsh_completes():
    script = """compdef() { : }; compadd() { print $found }; eval "$(fusesim completion zsh)"
    words=(fusesim run gemm --device '' later); CURRENT=5; _fusesim"""
    assert subprocess.run(["zsh", "-fc", script], capture_output=True, text=True).stdout == "cpu cuda\n"


def test_fish_completes():
    script = "fusesim completion fish | source; complete -C 'fusesim run gemm --device '"
    offered = subprocess.run(["fish", "--no-config", "-c", script], capture_output=True, text=True).stdout
    assert {"cpu", "cuda"} <= set(offered.split())
