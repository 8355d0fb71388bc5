def test_report_shows_the_estimated_accuracy(trained_workdir):
    assert "<dt>Estimated pool accuracy</dt>" in (trained_workdir / "report.html").read_text()
