"""What both the job and the reader use. It imports neither torch nor an extension."""
