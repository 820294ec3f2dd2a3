"""Words to text that people read: formatting, subtitles and scoring."""
