"""An app for real workers to load: delegates that misbehave, unreliable brokers, and a wrong clock."""
