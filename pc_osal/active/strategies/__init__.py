"""Query strategies, which select the next samples to label."""
