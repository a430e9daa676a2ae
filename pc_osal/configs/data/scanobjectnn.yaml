name: scanobjectnn
