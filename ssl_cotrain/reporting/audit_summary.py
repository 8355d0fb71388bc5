"""Presents `audit.json` in a terminal and in `report.html`."""

from pathlib import Path

from ssl_cotrain.evaluation.audit import AuditReport
from ssl_cotrain.reporting.html import Table, replace_audit_section
from ssl_cotrain.storage.atomic import read_json
from ssl_cotrain.storage.csv_table import format_text_table
from ssl_cotrain.storage.workdir import AUDIT_FILE, REPORT_FILE

_HEADER = ("", "images", "checked", "accuracy", "95% interval")


def _list_rows(report: AuditReport) -> list[list[str]]:
    entries = [("All labels", report)]
    if "accepted" in report:
        entries.append(("Accepted labels", report["accepted"]))
    entries += [(f"  {name}", entry) for name, entry in report["classes"].items()]
    return [
        [
            name,
            str(entry["images"]),
            str(entry["checked"]),
            f"{entry['estimated_accuracy']:.1%}" if entry["interval"] else entry["note"],
            "{:.1%} to {:.1%}".format(*entry["interval"]) if entry["interval"] else "",
        ]
        for name, entry in entries
    ]


def _describe_certification(report: AuditReport) -> str:
    if "certified" not in report:
        return ""
    precision = f"{100 * report['requested_precision']:g}%"
    if certified := report["certified"]:
        return (
            f"Certified with 95% confidence: at least {precision} of the labels with confidence "
            f">= {certified['threshold']:g} are correct. They are {certified['coverage']:.1%} of "
            "the images; export and predict now accept by that threshold."
        )
    if not report["is_attainable"]:
        return (
            f"A precision of {precision} is not certified: even the most confident checked labels "
            "are wrong too often. Retrain with the answers, or choose a lower --precision."
        )
    return (
        f"A precision of {precision} is not certified by the {report['counted_row_count']} checked "
        f"rows that form a proportional sample. Check about {report['additional_row_count']} "
        "more, which are now in the review table, and repeat the audit."
    )


def format_audit(report: AuditReport) -> str:
    """Returns the audit as text for a terminal."""
    table = format_text_table(_HEADER, _list_rows(report))
    return "\n".join(filter(None, [table, *report["warnings"], _describe_certification(report)]))


def add_audit_to_report(workdir: Path) -> None:
    """Shows the workdir's `audit.json` in its `report.html`, if both exist."""
    if not ((workdir / AUDIT_FILE).exists() and (workdir / REPORT_FILE).exists()):
        return
    report = read_json(workdir / AUDIT_FILE)
    title = f"Audit of {report['predictions']}" if report.get("predictions") else "Audit"
    table = Table(title, _HEADER, _list_rows(report), _describe_certification(report))
    replace_audit_section(workdir / REPORT_FILE, table, report["warnings"])
