from limbwise.api.home import resolve_home


def test_the_home_of_a_ray_job_is_outside_its_temporary_working_directory(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    assert resolve_home(None) == tmp_path / "runs"
