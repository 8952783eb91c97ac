"""The code that runs inside the job to record it and its children, and to call observers."""
