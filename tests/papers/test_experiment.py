import pytest

from eigensieve.papers.experiment import Run


def test_a_run_resumes_only_from_seeds_with_the_same_settings(tmp_path):
    run, ran = Run("trial", tmp_path), []

    def job(seed):
        ran.append(seed)
        if len(ran) == 2:
            raise KeyboardInterrupt
        return {"square": seed**2}

    with pytest.raises(KeyboardInterrupt):
        run.each_seed("", {"size": 1}, 3, job)
    assert run.each_seed("", {"size": 1}, 3, job) == [{"square": 0}, {"square": 1}, {"square": 4}]
    run.each_seed("", {"size": 2}, 1, job)
    assert ran == [0, 1, 1, 2, 0]
