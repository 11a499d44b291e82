"""conformer"""
