from graphopt.ir.log import Log
from graphopt.job.blame import Blame
from graphopt.verification import Verification
from tests.harness import optimized, sketch


def test_a_rollback_has_its_reason_when_no_probe_fails_again():
    log = Log()
    optimized(sketch("float[2] x", "a = Identity(x) y = Relu(a)"), log)
    blame = Blame(lambda _log: Verification("verified"))
    assert blame.undo_first_fault(log, Verification("failed", "y differs"))
    assert [each.mismatch for each in blame.undone] == ["y differs"]
