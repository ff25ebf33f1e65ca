from collections import Counter

from tests.fuzz import KINDS, run_case


def test_a_seeded_sample_finds_no_fault(tmp_path):
    outcomes = Counter()
    for seed in range(600):
        (tmp_path / str(seed)).mkdir()
        outcomes[run_case(seed, tmp_path / str(seed))] += 1
    assert outcomes["onnx_case", "accepted, agrees"] > 50
    for kind in KINDS:
        assert outcomes[kind.__name__, "refused"]
        assert outcomes[kind.__name__, "accepted"] + outcomes[kind.__name__, "accepted, agrees"]
