"""One very long document is truncated, so the job stays within its limit on memory."""

# expect: nothing
# options: --memory

from lightning_memory_blow_up import main

if __name__ == "__main__":
    main(longest=128)
