"""Heavy requests, which run in processes of their own so that they can be limited and stopped.

`lanes` says which requests are heavy, `middleware` queues them, `executors` is the server's handle on the
processes, and `forks` is the program that those run.
"""
