"""The time limit and Ctrl-C can strike at any point. Each test makes them strike at an awkward one."""

import itertools
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress

import flint
import mpmath
import pytest

import symgrad as sg
from symgrad._base import clock
from symgrad._integrate.quadrature import certified

PROBLEM = sg.Problem("Normal(mu, sigma)", "cos(k*x)")
AT = {"mu": 1, "sigma": 1, "k": 2}


@contextmanager
def ctrl_c_on_entering(is_chosen, count):
    """Python delivers an interruption as a function starts, before any `try` in it."""
    calls, before = itertools.count(1), sys.gettrace()

    def trace(frame, event, argument):
        if is_chosen(frame) and next(calls) == count:
            raise KeyboardInterrupt

    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(before)


def spin(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass


@pytest.mark.parametrize("method", ["quadrature", "certified"])
def test_long_work_ends_at_the_time_limit_and_leaves_precision_alone(method):
    before = flint.ctx.prec, mpmath.mp.prec
    with pytest.raises(sg.OutOfTime, match="time_limit"), sg.time_limit(0.3):
        PROBLEM.expectation().evaluate(AT | {"k": 20000}, 300, method)
    assert (flint.ctx.prec, mpmath.mp.prec) == before
    assert str(PROBLEM.expectation().evaluate(AT, 5, method)) == "-0.056319"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_leaves_the_library_usable():
    script = """if True:
        import os, signal, threading, flint, symgrad as sg
        signal.signal(signal.SIGINT, signal.default_int_handler)
        q = sg.Problem("Normal(0, 1)", "cos(k*x)").expectation()
        threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            q.evaluate({"k": 20000}, 300, "certified")
        except KeyboardInterrupt:
            print(flint.ctx.prec, q.evaluate({"k": 1}, 5))
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == ("53 0.60653\n", "")


@pytest.mark.parametrize("name", ["score", "measure-valued-coupled"])  # the second nests one integral in another
def test_ctrl_c_between_two_of_arbs_calls(name, agree):
    variance = PROBLEM.estimator(name, wrt="mu").variance()
    for count in range(1, 40, 3):
        certified.enclose.cache_clear()
        with pytest.raises(KeyboardInterrupt), ctrl_c_on_entering(lambda f: f.f_code.co_name == "guarded", count):
            variance.evaluate(AT, 8, "certified")
    agree(variance.evaluate(AT, 8, "certified"), variance.evaluate(AT, 20, "formula").value, 8)


def test_ctrl_c_at_arbs_last_call():
    calls, one = [], flint.acb(1)
    certified._arb_integral(lambda *_: calls.append(1) or one, flint.arb(0), flint.arb(1), 30, flint.arb(0))
    with pytest.raises(KeyboardInterrupt), ctrl_c_on_entering(lambda f: f.f_code.co_name == "guarded", len(calls)):
        certified._arb_integral(lambda *_: one, flint.arb(0), flint.arb(1), 30, flint.arb(0))


def test_ctrl_c_while_the_precision_is_raised_does_not_hold_up_other_threads():
    """A notebook keeps the last traceback, and with it any generator that had not finished."""
    mean = PROBLEM.expectation()

    def is_leaving_raised_precision(frame):
        return frame.f_code.co_name == "__exit__" and flint.ctx.prec > 128

    _kept = None
    try:
        with ctrl_c_on_entering(is_leaving_raised_precision, 1):
            mean.evaluate(AT | {"k": 7}, 40, "quadrature")
    except KeyboardInterrupt as interruption:
        _kept = interruption
    other = threading.Thread(target=mean.evaluate, args=(AT,), daemon=True)
    other.start()
    other.join(60)
    assert not other.is_alive()


def test_the_time_limit_is_reported_when_other_code_turns_it_into_another_error():
    with pytest.raises(sg.OutOfTime), sg.time_limit(0.01), clock.timed("The work"):
        try:
            spin(60)
        except BaseException as interruption:
            raise RuntimeError from interruption


def test_a_result_is_not_trusted_when_other_code_swallowed_the_time_limit():
    with pytest.raises(sg.OutOfTime), sg.time_limit(0.01), clock.timed("The work"), suppress(BaseException):
        spin(60)


def test_ctrl_c_outranks_the_time_limit():
    with pytest.raises(KeyboardInterrupt), sg.time_limit(0.01), clock.timed("The work"):
        try:
            spin(60)
        finally:
            raise KeyboardInterrupt


def test_the_time_limit_does_not_strike_a_thread_that_is_starting():
    """Until it runs, a new thread carries its maker's identity. If it is struck, its maker waits for ever."""
    script = """if True:
        import symgrad as sg
        from symgrad._base import clock
        for step in range(100):
            try:
                with sg.time_limit(1e-6 + step * 1e-5), clock.timed("The work"):
                    while True:
                        pass
            except sg.OutOfTime:
                pass
        print("ended")
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == ("ended\n", "")
