"""Reads the TOML file of a report."""

import dataclasses
import tomllib

import msgspec

from packhorse.model.errors import InvalidInput, did_you_mean
from packhorse.model.reports import Chart, Report, check_report


def read(data: bytes, source: str, usual_name: str) -> Report:
    """`source` names the file in messages."""
    try:
        given = {"name": usual_name} | tomllib.loads(data.decode("utf-8-sig"))
        _refuse_unknown(given, Report)
        if isinstance(chart := given.get("chart"), dict):
            _refuse_unknown(chart, Chart)
            if isinstance(chart.get("y"), str):
                chart["y"] = [chart["y"]]
        check_report(report := msgspec.convert(given, Report))
    except UnicodeDecodeError:
        cause, fix = "it is not UTF-8.", "Save it as that."
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        cause, fix = f"this is not TOML: {error}.", "Put a query between ''' and '''."
    except msgspec.ValidationError as error:
        cause, fix = f"{str(error).replace('$.', '')}.", "`hpc report view usage` shows an example."
    except InvalidInput as error:
        cause, fix = error.cause, error.fix
    else:
        return report
    raise InvalidInput("bad-report-file", f"{source}: {cause}", fix)


def _refuse_unknown(given: dict[str, object], kind: type) -> None:
    known = [each.name for each in dataclasses.fields(kind) if each.name != "built_in"]
    for key in (key for key in given if key not in known):
        fix = did_you_mean(key, known, f"It takes {', '.join(known)}.")
        raise InvalidInput(
            "bad-report-file", f"{key[:80]} is unknown in a {kind.__name__.lower()}.", fix
        )


def to_toml(report: Report) -> str:
    """JSON's strings, numbers and arrays are TOML's too."""

    def lines(pairs: dict[str, object]) -> list[str]:
        return [f"{key} = {msgspec.json.encode(value).decode()}" for key, value in pairs.items()]

    found = lines({"title": report.title, "description": report.description})
    if "'''" in report.query:
        found += lines({"query": report.query})
    else:
        found.append(f"query = '''\n{report.query}'''")
    if report.parameters:
        found += ["", "[parameters]", *lines({**report.parameters})]
    if report.chart:
        found += ["", "[chart]", *lines(dataclasses.asdict(report.chart))]
    return "\n".join([*found, ""])
