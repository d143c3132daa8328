"""Turns a command line into what is executed: bash, or the program itself if that is the same."""

import re
from collections.abc import Mapping

BASH = "/bin/bash"

_PART = r"""[\w@%+=:,./-]|'[^']*'|"[^"$`\\]*\""""
_PLAIN_LINE = re.compile(rf"(?>{_PART}|[ \t])*+")
_WORD = re.compile(r"""(?>[^ \t'"]|'[^']*'|"[^"]*")++""")
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")
# Bash's builtins and keywords, less `true` and `false`, whose programs do the same.
_BASH_WORDS = re.compile(
    r"[.:]|alias|bg|bind|break|builtin|caller|case|cd|command|compgen|complete|compopt|continue"
    r"|coproc|declare|dirs|disown|do|done|echo|elif|else|enable|esac|eval|exec|exit|export|fc|fg"
    r"|fi|for|function|getopts|hash|help|history|if|in|jobs|kill|let|local|logout|mapfile|popd"
    r"|printf|pushd|pwd|read|readarray|readonly|return|select|set|shift|shopt|source|suspend|test"
    r"|then|time|times|trap|type|typeset|ulimit|umask|unalias|unset|until|wait|while|\[|%.*|.*=.*|"
)


def split(line: str) -> list[str]:
    """The words of a line that has nothing but words and quotes."""
    return [_QUOTED.sub(r"\1\2", word) for word in _WORD.findall(line)]


def needs_bash(line: str, env: Mapping[str, str]) -> bool:
    if not _PLAIN_LINE.fullmatch(line) or "PATH" not in env or _mentions(line, env):
        return True
    if any(name.startswith(("BASH_", "SHELLOPTS")) for name in env):
        return True
    program, *arguments = split(line)
    if program in ("true", "false"):
        return arguments in (["--help"], ["--version"])
    return _BASH_WORDS.fullmatch(program) is not None


def _mentions(text: str, env: Mapping[str, str]) -> list[str]:
    """The set variables that stand between percent signs in the text."""
    return [name for name in text.split("%")[1:-1] if name in env and _is_identifier(name)]


def _is_identifier(name: str) -> bool:
    return name.isascii() and name.isidentifier()


def fill_path(path: str, env: Mapping[str, str]) -> str:
    names = _mentions(path, env)
    return re.sub(f"%({'|'.join(names)})%", lambda m: env[m[1]], path) if names else path


def fill_line(line: str, env: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """Rewrite each %NAME% that is set as a reference, so that bash never parses its value.

    Outside quotes a value splits into words, as `mpiexec -hosts %CCP_NODES%` needs. Returns the
    line, and more variables that it refers to.
    """
    names = _mentions(line, env)
    extra: dict[str, str] = {}
    if not names:
        return line, extra
    context = [""]  # The quotes and parentheses that are open.

    def rewrite(match: re.Match[str]) -> str:
        token, name, inside = match[0], match[1], context[-1]
        if name:
            return _reference(name, env[name], inside, extra)
        if inside == "'":
            if token.endswith("'"):
                context.pop()
        elif (inside, token) in (('"', '"'), ("(", ")")):
            context.pop()
        elif token == "$(" or (inside != '"' and token in ("'", '"', "(")):
            context.append(token[-1])
        return token

    tokens = rf"""%({"|".join(names)})%|\\.|\$\(|['"()]"""
    return re.sub(tokens, rewrite, line), extra


def _reference(name: str, value: str, inside: str, extra: dict[str, str]) -> str:
    if inside == "'":
        return f"'\"${{{name}}}\"'"
    if inside == '"' or not re.search(r"[*?[(]", value):
        return f"${{{name}}}"
    # Bash would match such a value against file names, so each word gets a variable of its own.
    words = {f"PACKHORSE_WORD_{len(extra) + n}": word for n, word in enumerate(value.split())}
    extra.update(words)
    return " ".join(f'"${{{variable}}}"' for variable in words)
