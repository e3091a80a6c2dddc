python3 pools.py
