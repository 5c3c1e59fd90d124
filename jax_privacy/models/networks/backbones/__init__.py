"""Networks that come with published weights, by their Hugging Face names."""
