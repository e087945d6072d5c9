# How long a job on a computing cluster will run, in four classes (Kuhn and Johnson, 2013).
name: jobs
key: rownames
target: class
metric: log_loss
