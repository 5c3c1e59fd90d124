"""The small public benchmarks: fetching, reading and recognising them."""
