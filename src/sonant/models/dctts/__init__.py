"""dctts"""
