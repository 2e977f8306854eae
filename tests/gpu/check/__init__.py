"""`make check-gpu`: everything that a first run on a GPU should show, in one report.

Only the stages import fandhe or any other package, so the check starts on a bare Python and outlives a crash.
"""
