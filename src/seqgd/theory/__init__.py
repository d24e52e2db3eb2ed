"""This package analyses tasks, and judges whether a run bears the theory out. It never trains.

Every run imports `results`, `spec` and `trajectory`, so those three import no solver.
"""
