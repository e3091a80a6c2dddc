python3 documents.py
