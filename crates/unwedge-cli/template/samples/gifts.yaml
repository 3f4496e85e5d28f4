apiVersion: parcels.example.com/v1alpha1
kind: Parcel
metadata:
  name: books
spec:
  to: Ada Lovelace
  grams: 1200
---
apiVersion: parcels.example.com/v1alpha1
kind: Parcel
metadata:
  name: piano
spec:
  to: Clara Schumann
  grams: 300000
