"""How each experiment is shown, in a module of the experiment's name. It may define any of three functions:

    tables(runs)          yields its tables, in Markdown
    plot(figure, runs)    draws on a matplotlib figure
    quoted(runs)          returns, by name, the figures that prose quotes

`runs(stage="final", **settings)` returns the stored runs that have those settings.
"""
