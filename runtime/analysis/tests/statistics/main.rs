//! The statistics, against figures from SciPy 1.17 and statsmodels, and in seeded simulations.

mod caveats;
mod figures;
mod forecasts;
mod sentences;
mod simulations;
mod trial;
mod verdicts;
