"""Random processes, failures and operators, played on the engine and on a reference model, which must agree."""
