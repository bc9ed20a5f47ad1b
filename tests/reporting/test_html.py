import html
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageColor

import sparker
from sparker.reporting.html import render_html
from sparker.reporting.style import OBSERVED

CHROMIUM_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--dump-dom",
    "--window-size=900,1400",
]


def render_report(result):
    return render_html(result, result.figures)


@pytest.fixture(scope="module")
def cluster_report(cluster_result):
    return render_report(cluster_result)


def test_report_finding_has_verdict_figures_and_components(cluster_result, cluster_report):
    assert "Found:" in cluster_report
    assert "beyond all 199 toys" in cluster_report
    assert f"<b>{cluster_result.components[0].seen} rows seen" in cluster_report
    assert "The bound is from an e-value." in cluster_report
    assert list(cluster_result.figures) == ["statistic", "scores", "planes"]
    assert re.findall(r'(?:src|href)="(.{15})', cluster_report) == ["data:image/png;"] * 3


def test_report_without_finding_has_no_component(cluster_samples):
    result = sparker.detect(cluster_samples[0], cluster_samples[1][:400], toys=99)
    report = render_report(result)
    assert "no region or row is reported" in report
    assert "Component" not in report
    assert list(result.figures) == ["statistic", "scores"]
    verdict, significance = str(result).splitlines()
    assert verdict == "No discovery: the inspected sample is consistent with the reference."
    assert significance.startswith("p = ")


def test_report_markup_in_input_is_escaped(cluster_samples):
    names = ["<script>a</script>", "$\\frac$", "{{ 7 * 7 }}"]
    reference, inspected = (pd.DataFrame(rows, columns=names) for rows in cluster_samples)
    result = sparker.detect(reference, inspected.assign(note="<img x>"), columns=names, toys=99)
    report = render_report(result)
    assert "<script" not in report
    assert "<img x>" not in report
    assert all(text in report for text in ("&lt;script&gt;", "&lt;img x&gt;", "{{ 7 * 7 }}"))


def test_report_deficit_lists_reference_rows(rng):
    reference, inspected = rng.normal(size=(3000, 2)), rng.normal(size=(1500, 2))
    result = sparker.detect(reference, inspected[np.hypot(*inspected.T) > 0.4], toys=99)
    assert "Component 0: a deficit" in render_report(result)
    top_rows = [preview["row"] for preview in result.diagnostics["components"][0]["rows"][0]]
    assert np.hypot(*reference[top_rows].T).max() < 0.4


def test_figures_untested_column_shows_the_peak(cluster_samples, rng):
    reference, inspected = (pd.DataFrame(rows, columns=list("xyz")) for rows in cluster_samples)
    mass = np.append(rng.uniform(0, 300, 400), rng.normal(125, 2, 40))
    inspected = inspected.assign(**{"$m$": mass, "number": np.arange(440)})
    figures = sparker.detect(reference, inspected, columns=list("xyz"), toys=99).figures
    assert "observable_1" not in figures
    label = figures["observable_0"].legends[0].texts[1].get_text()
    assert float(label.split()[-1]) == pytest.approx(125, abs=2)


def test_report_pdf_suffix_writes_one_page_per_figure(cluster_result, tmp_path):
    content = cluster_result.report(tmp_path / "figures.PDF").read_bytes()
    assert content.startswith(b"%PDF")
    assert len(re.findall(rb"/Type /Page\b", content)) == len(cluster_result.figures)


def test_repr_html_embeds_the_report(cluster_result, cluster_report):
    assert html.escape(cluster_report) in cluster_result._repr_html_()


def test_report_thumbnails_render_without_the_image_files(run_cli, write_images):
    write_images([Path("a", f"{index}.png") for index in range(40)])
    write_images([Path("b", f"<{index}>.png") for index in range(12)], brightness=180)
    run_cli("reference=a", "inspected=b", "toys=99", "output=out")
    shutil.rmtree("b")
    report = render_report(sparker.load("out"))
    assert report.count("data:image/jpeg") >= 12
    assert "b/&lt;" in report
    assert report == Path("out/report.html").read_text()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_report_in_browser_renders_figures_and_runs_no_script(cluster_samples, tmp_path):
    names = ["<script>document.body.remove()</script>", "y", "z"]
    frames = (pd.DataFrame(rows, columns=names) for rows in cluster_samples)
    report_path = sparker.detect(*frames, toys=99).report(tmp_path / "report.html")
    screenshot_path = tmp_path / "screenshot.png"
    command = ["chromium", *CHROMIUM_FLAGS, f"--user-data-dir={tmp_path / 'profile'}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--no-sandbox")
    command += [f"--screenshot={screenshot_path}", report_path.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    assert "<h1>Found:" in dom
    assert "<script" not in dom
    pixels = np.asarray(Image.open(screenshot_path).convert("RGB")).astype(int)
    is_observed_colour = abs(pixels - ImageColor.getrgb(OBSERVED)).sum(2) < 40
    assert is_observed_colour.sum() > 100
