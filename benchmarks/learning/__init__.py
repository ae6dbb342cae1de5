"""How well the engine learns, against rules, baselines and the papers: `python -m benchmarks.learning`."""
