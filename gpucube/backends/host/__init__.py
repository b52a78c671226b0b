"""Host code that all backends share."""
