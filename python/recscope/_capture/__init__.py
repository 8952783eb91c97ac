"""What observes scopes in the job: recordings, their children, and callbacks."""
