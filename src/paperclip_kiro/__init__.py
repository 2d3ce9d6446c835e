"""Run Kiro CLI agents from the Paperclip orchestrator."""
