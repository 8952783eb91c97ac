"""Labels under Dynamo, Inductor, export and TorchScript."""
