"""`ingot completion`, in the shells themselves."""

import shlex
import shutil

import pytest
from command_line import call
from support import FULL

CASES = {
    "ingot be": ["bench"],
    "ingot inspect --h": ["--help", "--html"],
    "ingot run --h": ["--help"],
    "ingot run model.onnx --precision f": ["f16", "fp16"],
    "ingot bench -d vu": ["vulkan"],
    "ingot completion z": ["zsh"],
}


def script_for(ingot, shell):
    if shell == "zsh" and not FULL:
        pytest.skip("its completion system starts slowly, so only `make test-full` runs it")
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    return ingot.folder / ingot.save("script", ingot.start("completion", shell).stdout.encode())


def in_bash(script, line):
    words = f"COMP_WORDS=({line}); COMP_CWORD={len(line.split()) - 1}"
    return call("bash", "-c", f'. {script}; {words}; _ingot; echo "${{COMPREPLY[@]}}"').split()


def in_fish(script, line):
    command = f"function ingot; end; source {script}; complete -C {shlex.quote(line)}"
    lines = call("fish", "--no-config", "-c", command, cwd=script.parent).splitlines()
    # It also offers what holds the letters anywhere.
    return [x.split("\t")[0] for x in lines if x.startswith(line.split()[-1])]


def in_zsh(script, line):
    """It completes only on a terminal. There, the matches are printed in place of being shown."""
    setup = f"""autoload compinit; compinit -D -u; . {script}
        compadd() {{ local -a found; [[ "$*" == *-[ODA]\\ * ]] || builtin compadd -O found "$@"
            (($#found)) && print -l "" MATCH:${{^found}}; builtin compadd "$@"; }}
        finish() {{ _main_complete; print END""ED; }}; zle -C finish complete-word finish
        bindkey "^I" finish"""
    (script.parent / "setup").write_text(setup)
    driver = f"""zmodload zsh/zpty; zpty inner zsh -f -i; zpty -w inner '. {script.parent}/setup'
        zpty -w -n inner {shlex.quote(line)}$'\\t'
        zpty -r inner shown '*ENDED*'; print -r $shown"""
    shown = call("timeout", 60, "zsh", "-f", "-c", driver, TERM="xterm").split()
    return [word.removeprefix("MATCH:") for word in shown if word.startswith("MATCH:")]


@pytest.mark.parametrize("shell", ["bash", "fish", "zsh"])
def test_completions(ingot, shell):
    script, complete = script_for(ingot, shell), globals()[f"in_{shell}"]
    assert {line: sorted(set(complete(script, line))) for line in CASES} == CASES


def test_bash_leaves_files_to_the_shell(ingot):
    script = script_for(ingot, "bash")
    assert in_bash(script, "ingot run mod") == in_bash(script, "ingot run m -i x") == []
    assert "-o default" in call("bash", "-c", f". {script}; complete -p ingot")


def test_an_unknown_shell(ingot):
    assert "did you mean 'bash'" in ingot.start("completion", "bsah", status=2).stderr
    assert "bash, zsh or fish" in ingot.start("completion", status=2).stderr
